"""Runs inside a guest. `serve` echoes on TCP and UDP; other arguments are probes, PROTOCOL/HOST/PORT."""

import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PATIENCE = 2


def accept(port: int) -> None:
    server = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    while True:
        server.accept()[0].close()


def echo(port: int) -> None:
    server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server.bind(("::", port))
    while True:
        data, sender = server.recvfrom(100)
        Path(f"/tmp/heard-{data.decode()}-{port}").touch()
        server.sendto(data, sender)


def probe(text: str) -> str:
    protocol, host, port = text.split("/")
    try:
        socket.getaddrinfo(host, None)
    except OSError:
        return "unnamed"
    try:
        if protocol == "tcp":
            socket.create_connection((host, int(port)), PATIENCE).close()
        elif protocol == "udp":
            client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            client.settimeout(PATIENCE)
            client.sendto(socket.gethostname().encode(), (host, int(port)))
            client.recv(100)
        elif subprocess.run(["ping", "-c1", f"-W{PATIENCE}", host], capture_output=True, check=False).returncode:
            return "shut"
    except OSError:
        return "shut"
    return "open"


if sys.argv[1] == "serve":
    for number in (5000, 5001):
        threading.Thread(target=accept, args=(number,)).start()
        threading.Thread(target=echo, args=(number,)).start()
else:
    with ThreadPoolExecutor(len(sys.argv)) as pool:
        print(*pool.map(probe, sys.argv[1:]))
