"""A real API server, controller manager and Dask operator. Pods run as local processes."""

import json
import os
import ssl
import sys
from importlib import resources
from pathlib import Path

import anyio
import dask
import httpx
import kr8s
import pytest
import yaml
from conftest import KEYS
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from kubelet import IMAGE, Kubelet
from parts import assert_same, catalog_in, listens, until

import cubeflow
from cubeflow import CubeflowError
from cubeflow.engine.tiling import task_bytes

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVER, TOKEN, NAMESPACE = "https://127.0.0.1:6443", "token-for-these-tests-only", "survey"


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


def apply(manifest, **options):
    """Create an object. The server refuses a field that it does not know."""
    kind = manifest["kind"].lower()
    arguments = {
        "version": manifest["apiVersion"],
        "url": f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s",
        "namespace": None if kind in ("namespace", "customresourcedefinition") else NAMESPACE,
        "params": {"fieldValidation": "Strict"},
    }

    async def post():
        async with (await kr8s.asyncio.api()).call_api("POST", content=json.dumps(manifest), **arguments):
            pass

    anyio.run(post)


def names(*kinds):
    return [each.name for kind in kinds for each in kr8s.get(kind, namespace=NAMESPACE)]


@pytest.fixture(scope="module", autouse=True)
def kubelet(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    key = rsa.generate_private_key(65537, 2048)
    (folder / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n{TOKEN}-ann,ann,ann\n")
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "a", "cluster": {"server": SERVER, "certificate-authority": f"{folder}/apiserver.crt"}}
        ],
        "users": [{"name": "a", "user": {"token": TOKEN}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": NAMESPACE}}],
        "current-context": "a",
    }
    (folder / "config").write_text(json.dumps(config))
    etcd = "http://127.0.0.1:2379"
    peers = "--listen-peer-urls=http://127.0.0.1:2380"
    serve("etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", peers).serving(2379)
    serve(
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # as OpenShift does
        f"--service-account-issuer={SERVER}",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ).serving(6443)
    trusted = ssl.create_default_context(cafile=folder / "apiserver.crt")
    until(lambda: httpx.get(f"{SERVER}/readyz", verify=trusted, timeout=60).is_success, "the API server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(folder / "config"))
        chart = resources.files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
        for file in (chart / "crds").iterdir():
            apply(yaml.safe_load(file.read_text()))
        # The server then admits no pod that could be root or gain privileges.
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "cubeflow-storage"},
                "stringData": KEYS,
            }
        )
        serve(
            "kube-controller-manager",
            f"--kubeconfig={folder}/config",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=deployment,replicaset,garbagecollector,serviceaccount",
        )
        operator = "dask_kubernetes.operator.controller"
        serve(sys.executable, "-m", "kopf", "run", "-m", operator, "--standalone", "--namespace", NAMESPACE)
        until(lambda: names("serviceaccounts"), "the controller manager")
        node = Kubelet(folder, NAMESPACE)
        node.start()
        yield node
        node.stopping.set()
        node.join()


def test_the_job_gives_the_catalogue_and_cleans_up(s3, kubelet, expected):
    policy, job = manifests("job.yaml")
    job["spec"]["cluster"]["spec"]["worker"]["replicas"] = 2
    apply(policy)
    apply(job)

    def outcome():
        (job,) = kr8s.get("daskjobs", namespace=NAMESPACE)
        return (status := job.raw.get("status", {}).get("jobStatus")) in ("Successful", "Failed") and status

    assert until(outcome, "the job", 240) == "Successful", kubelet.processes["cubeflow-find-runner"].log
    assert_same(catalog_in("s3://survey/runs/field"), expected)
    until(lambda: not names("daskclusters", "deployments", "services"), "the cluster to go")
    until(lambda: not any(process.runs for process in kubelet.processes.values()), "its pods to go")


def test_one_call_gives_a_connected_cluster(s3, expected):
    with cubeflow.kubernetes_cluster(IMAGE, (0, 1), cores=2, memory="1536Mi", name="notebook"):
        assert_same(cubeflow.find("s3://survey/field.fits", "s3://survey/notebook").catalog, expected)
        with dask.config.set({"cubeflow.task-memory": None}):
            assert task_bytes() == 1536 * 2**20 / 2 / 3
        (policy,) = kr8s.get("networkpolicies", "notebook", namespace=NAMESPACE)
        guarded = policy.raw["spec"]["podSelector"]["matchLabels"]
        pods = [pod for pod in kr8s.get("pods", namespace=NAMESPACE) if pod.name.startswith("notebook")]
        assert pods and all(guarded.items() <= dict(pod.labels).items() for pod in pods)
        assert [each.spec.type for each in kr8s.get("services", namespace=NAMESPACE)] == ["ClusterIP"]
    until(lambda: "notebook" not in names("daskclusters", "daskautoscalers", "networkpolicies"), "it to go")
    until(lambda: not listens(8786), "its scheduler to go")


def test_an_account_needs_only_the_documented_role(s3, start, expected, tmp_path):
    config = Path(os.environ["KUBECONFIG"]).read_text()
    (tmp_path / "config").write_text(config.replace(TOKEN, f"{TOKEN}-ann"))
    notebook = f"""import cubeflow
with cubeflow.kubernetes_cluster("{IMAGE}", (0, 1), cores=2, name="notebook") as client:
    cubeflow.find("s3://survey/field.fits", "s3://survey/ann")
    client.cluster.scale(1)
"""
    (role,) = manifests("role.yaml")
    for name, rules, code in (("partial", role["rules"][:2], 1), ("whole", role["rules"], 0)):
        named = {"apiVersion": role["apiVersion"], "metadata": {"name": name}}
        apply(role | named | {"rules": rules})
        binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": "ann"}]}
        apply(named | binding | {"kind": "RoleBinding"})
        log = start(sys.executable, "-c", notebook, KUBECONFIG=str(tmp_path / "config")).wait(code)
        assert ("forbidden" in log) == ("deploy/kubernetes/role.yaml" in log) == bool(code), log
        until(lambda: "notebook" not in names("daskclusters", "networkpolicies"), "it to go")
        until(lambda: not any(pod.startswith("notebook") for pod in names("pods")), "its pods to go")
        until(lambda: not listens(8786), "its scheduler to go")
    assert_same(catalog_in("s3://survey/ann"), expected)


def test_an_image_that_never_starts_is_an_error_and_leaves_nothing():
    with pytest.raises(CubeflowError, match=r"not ready in 2 s.*check the image"):
        cubeflow.kubernetes_cluster("cubeflow:none", name="stuck", timeout=2)
    with pytest.raises(CubeflowError, match=r"cannot start cubeflow-.*not found"):
        cubeflow.kubernetes_cluster(IMAGE, namespace="none")
    until(lambda: "stuck" not in names("daskclusters", "networkpolicies"), "it to go")


def test_an_idle_cluster_is_deleted(kubelet):
    policy, cluster, autoscaler = manifests("cluster.yaml")
    cluster["spec"]["idleTimeout"] = 1
    for each in (policy, cluster, autoscaler):
        apply(each)
    until(lambda: listens(8786), "its scheduler")
    until(lambda: not names("daskclusters", "deployments", "daskautoscalers"), "the cluster to go")
