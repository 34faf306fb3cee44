"""Any Zarr group as an xarray Dataset, from a disk, an object store or a web server."""

from contextlib import suppress
from typing import Any

import fsspec
import xarray as xr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.store import ROOT


def is_served(path: Location) -> bool:
    """Whether it is a store on a web server, which answers for a folder with a page or with an error."""

    def is_file(place: Location) -> bool:
        with suppress(PermissionError):
            return (place.info() or {"mimetype": "text/html"}).get("mimetype") != "text/html"
        return False

    if not path.startswith(("http://", "https://")) or "?" in path.url or is_file(path):
        return False
    return any(is_file(path / name) for name in (ROOT, ".zgroup"))


def open_dataset(path: Location) -> xr.Dataset:
    """Any Zarr group, with nothing read but its coordinates."""

    import zarr  # slow to import, and FITS files need none

    store: Any = (
        zarr.storage.LocalStore(path.url, read_only=True) if path.is_local else path.url
    )  # :: is no chain

    # A web server cannot list the arrays. Elsewhere each array's own metadata is read, which is never stale.
    if consolidated := is_served(path):
        # Given the URL, zarr would open a session of its own, and never close it.
        filesystem = AsyncFileSystemWrapper(fsspec.filesystem("http"), asynchronous=True)
        store = zarr.storage.FsspecStore(filesystem, read_only=True, path=path.url)

    def read(*_: Any) -> xr.Dataset:
        try:
            return xr.open_zarr(store, chunks=None, consolidated=consolidated)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            cause = path.censor(str(error).splitlines()[0])
            advice = "; over HTTP, a store needs zarr.consolidate_metadata" * consolidated
            raise CubeflowError(
                f"damaged, or not a Zarr store that xarray can open ({cause}){advice}"
            ) from None

    return path.call(read)
