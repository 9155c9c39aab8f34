"""A `tritonserver` that our launcher did not start, on the repository as it is, with TLS and a key."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import grpc
import pytest

from support import ROOT, wait_until
from tritone import Client, UnavailableError
from tritone_backend.triton.binary import find_triton


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command to make a certificate")
def test_tls_and_metadata(bundle, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tritone -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, environment = find_triton(tmp_path)
    command += [f"--model-repository={ROOT / 'model_repository'}", "--allow-http=false", "--allow-metrics=false"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--grpc-restricted-protocol=inference:key=sesame"]
    command += ["--grpc-use-ssl=true", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
    tls = {"credentials": grpc.ssl_channel_credentials(certificate.read_bytes())}
    metadata = {"metadata": {"Triton-Grpc-Protocol-Key": "sesame"}}

    def speak(**settings):
        with Client(f"127.0.0.1:{port}", **settings) as client:
            return client.speak("Hello.")

    def speaks():
        with suppress(UnavailableError):
            return speak(**tls, **metadata).duration_s > 0.3

    environment["TRITONE_BUNDLE"] = str(bundle.folder)
    with subprocess.Popen(command, env=environment, start_new_session=True) as triton:
        try:
            wait_until(speaks, 120)
            for half in (tls, metadata):
                with pytest.raises(UnavailableError):
                    speak(**half)
            triton.terminate()
            assert triton.wait(60) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(triton.pid, signal.SIGKILL)
