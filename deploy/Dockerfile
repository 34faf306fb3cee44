# From the repository's root:  docker build -f deploy/Dockerfile -t REGISTRY/cubeflow:0.4.1 .
FROM python:3.11.7-slim-bookworm

COPY pyproject.toml README.md LICENSE deploy/constraints.txt /source/
COPY cubeflow /source/cubeflow
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]" \
    && rm -r /source \
    && useradd --uid 1000 --user-group --home-dir /tmp cubeflow

# Pods can write to /tmp only. Dask supplies the threads.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1
# glibc keeps freed arrays for reuse, as cubeflow/engine/memory.py explains.
ENV MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=67108864
WORKDIR /tmp

# A search with each finder compiles the kernels once, so that no pod has to.
COPY deploy/with-kernels /usr/local/bin/
RUN mkdir /opt/kernels && with-kernels sh -ec ' \
        cubeflow demo -o demo; \
        cubeflow simulate -o radio; \
        cubeflow find radio/simulated.fits -o matched --store matched.zarr; \
        cubeflow find radio/simulated.fits -o lisa --method lisa; \
        cubeflow simulate -o optical --instrument muse --shape 600,40,40 --sources 12; \
        cubeflow find optical/simulated.fits -o lines --store lines.zarr; \
        cubeflow find optical/simulated.fits -o selfi --method selfi' \
    && cp -R /tmp/numba/. /opt/kernels && find /tmp -mindepth 1 -delete

USER 1000:1000
ENTRYPOINT ["with-kernels"]
CMD ["cubeflow", "--help"]
