"""Workers as pods, through the Dask operator."""

import time
import uuid
from contextlib import ExitStack, suppress
from importlib import import_module, resources
from typing import Any

from distributed import Client

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.clusters.remote import count_range, memory_bytes, need, owning_client


def kubernetes_cluster(
    image: str,
    workers: int | tuple[int, int] = (1, 16),
    *,
    cores: int = 4,
    memory: str | None = None,
    secret: str | None = None,
    name: str | None = None,
    namespace: str | None = None,
    idle_timeout: int = 1800,
    timeout: float = 600,
    **options: Any,
) -> Client:
    """Start a cluster on Kubernetes, and connect to it. Needs the extra `[kubernetes]` and the operator.

    The pods are those of `deploy/kubernetes/cluster.yaml`, behind its NetworkPolicy.

    Parameters
    ----------
    image : str
        Built from `deploy/Dockerfile`, with the cubeflow that is installed here.
    workers : int or (least, most)
        With a range, the operator adds and removes workers as the work needs.
    cores : int
        For each worker.
    memory : str, optional
        For each worker, such as "8Gi"; by default 2Gi a core. Tiles are sized to fit.
    secret : str, optional
        The Secret that becomes the workers' environment; by default `cubeflow-storage`, if it exists.
    name, namespace : str, optional
        By default a new name, in the namespace of the current context.
    idle_timeout : int
        Seconds without a task after which the operator deletes the cluster.
    timeout : float
        Seconds to wait for the scheduler's pod.
    **options
        For `dask_kubernetes.operator.KubeCluster`.

    Returns
    -------
    distributed.Client
        `find` now runs on it. Closing it, or leaving its `with` block, deletes the cluster.
    """
    (least, most), name = count_range(workers, "workers"), name or f"cubeflow-{uuid.uuid4().hex[:8]}"
    cores = count_range(cores, "cores")[1]
    limits = {"cpu": str(cores), "memory": str(memory_bytes(memory or f"{2 * cores}Gi"))}
    operator, kr8s = need("dask_kubernetes.operator", "kubernetes"), need("kr8s", "kubernetes")
    httpx = import_module("httpx")  # kr8s brings it, and lets its errors through
    rules, spec = _manifests(name, image, limits, secret)
    spec["spec"]["idleTimeout"], spec["spec"]["worker"]["replicas"] = idle_timeout, least
    kind = kr8s.objects.new_class("DaskCluster", spec["apiVersion"], asyncio=False)
    try:
        with ExitStack() as undo:
            namespace = namespace or kr8s.api().namespace
            # The policy comes first, so that no pod is ever open, and goes when the cluster does.
            policy, resource = kr8s.objects.NetworkPolicy(rules, namespace), kind(spec, namespace)
            for each in (policy, resource):
                each.create()
                undo.callback(_delete, kr8s, each)
            resource.adopt(policy)
            _wait_for_scheduler(kr8s, name, namespace, timeout)
            options = {"shutdown_on_close": True, "quiet": True} | options
            cluster = operator.KubeCluster(name=name, namespace=namespace, **options)
            if least < most:
                cluster.adapt(least, most)
            client = owning_client(cluster)
            undo.pop_all()
    except CubeflowError:
        raise
    except (kr8s.ServerError, kr8s.APITimeoutError, httpx.HTTPError, OSError, ValueError) as error:
        advice = "check the current context, and that the Dask operator is installed"
        if getattr(getattr(error, "response", None), "status_code", None) == 403:
            advice = "the account needs the rights in deploy/kubernetes/role.yaml"
        raise CubeflowError(f"cannot start {name} on Kubernetes ({error}): {advice}") from None
    return client


def _manifests(name: str, image: str, limits: dict[str, str], secret: str | None) -> tuple[Any, Any]:
    """The NetworkPolicy and the DaskCluster."""
    text = resources.files("cubeflow.engine.clusters").joinpath("kubernetes.yaml").read_text("utf-8")
    policy, cluster, _ = import_module("yaml").safe_load_all(text)
    scheduler, worker = (cluster["spec"][part]["spec"]["containers"][0] for part in ("scheduler", "worker"))
    policy["metadata"]["name"] = cluster["metadata"]["name"] = name
    for labels in (
        policy["spec"]["podSelector"]["matchLabels"],
        policy["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"],
        cluster["spec"]["scheduler"]["service"]["selector"],
    ):
        labels["dask.org/cluster-name"] = name
    scheduler["image"] = worker["image"] = image
    worker["resources"] = {"requests": limits, "limits": limits}
    if secret is not None:
        worker["envFrom"] = [{"secretRef": {"name": secret}}]
    return policy, cluster


def _wait_for_scheduler(kr8s: Any, name: str, namespace: str, timeout: float) -> None:
    """KubeCluster would wait for ever for an image that cannot be pulled."""
    labels = {"dask.org/cluster-name": name, "dask.org/component": "scheduler"}
    deadline, state = time.monotonic() + timeout, "it has no pod"
    while time.monotonic() < deadline:
        for pod in kr8s.get("pods", namespace=namespace, label_selector=labels):
            if pod.ready():
                return
            containers = pod.raw["status"].get("containerStatuses") or [{}]
            reason = containers[0].get("state", {}).get("waiting", {}).get("reason")
            state = reason or pod.raw["status"].get("phase")
        time.sleep(0.5)
    raise CubeflowError(
        f"the scheduler of {name} was not ready in {timeout:g} s ({state}): check the image, the "
        "namespace's quota, and that the Dask operator runs"
    )


def _delete(kr8s: Any, resource: Any) -> None:
    with suppress(kr8s.NotFoundError):
        resource.delete()
