"""What a node would do, without containers: run each pod's command as a process, and report on it."""

import base64
import re
import threading
from contextlib import suppress

import kr8s
from kr8s.objects import Secret
from kubernetes.utils import parse_quantity
from parts import Process, listens

IMAGE = "cubeflow:0.4.1"


class Kubelet(threading.Thread):
    def __init__(self, folder, namespace):
        super().__init__(daemon=True)
        self.folder, self.namespace, self.stopping = folder, namespace, threading.Event()
        self.processes = {}

    def run(self):
        while not self.stopping.wait(0.3):
            pods = {pod.name: pod for pod in kr8s.get("pods", namespace=self.namespace)}
            for name, pod in pods.items():
                with suppress(kr8s.NotFoundError):
                    self._tend(name, pod)
            for name, process in self.processes.items():
                if name not in pods and process.runs:
                    process.kill()
        for process in self.processes.values():
            process.kill()

    def _tend(self, name, pod):
        (container,) = pod.raw["spec"]["containers"]
        if container["image"] != IMAGE:
            return
        if name not in self.processes:
            variables = self._environment(container)
            # The pod's own network, on which it listens, is loopback here.
            command = [
                re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], each).replace(
                    "0.0.0.0", "127.0.0.1"
                )
                for each in container["args"]
            ]
            folder = self.folder / name
            keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "not-from-the-secret")
            self.processes[name] = Process(folder, command, HOME=folder, TMPDIR=folder, **keys | variables)
        code = self.processes[name].process.poll()
        phase = "Running" if code is None else "Failed" if code else "Succeeded"
        ready = str(
            code is None and all(listens(port["containerPort"]) for port in container.get("ports", []))
        )
        conditions = [{"type": kind, "status": ready} for kind in ("Ready", "ContainersReady")]
        if pod.raw["status"]["phase"] != phase or str(pod.ready()) != ready:
            pod.patch({"status": {"phase": phase, "conditions": conditions}}, subresource="status")

    def _environment(self, container):
        variables = {}
        for each in container.get("envFrom", []):
            data = Secret.get(each["secretRef"]["name"], namespace=self.namespace).raw["data"]
            variables |= {key: base64.b64decode(value).decode() for key, value in data.items()}
        for each in container.get("env", []):
            if "value" in each:
                variables[each["name"]] = each["value"]
            else:
                kind, resource = each["valueFrom"]["resourceFieldRef"]["resource"].split(".")
                variables[each["name"]] = str(int(parse_quantity(container["resources"][kind][resource])))
        return variables
