"""A `tritonserver` that our launcher did not start, on the repository as it is, with TLS and a key."""

import shutil
import subprocess
from contextlib import suppress

import grpc
import pytest

from helpers.support import ROOT, stock_triton, wait_until
from tritone import Client, UnavailableError


@pytest.mark.skipif(
    not shutil.which("openssl"), reason="needs the openssl command to make a certificate"
)
def test_tls_and_metadata(bundle, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tritone -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    flags = ["--grpc-restricted-protocol=inference:key=sesame", "--grpc-use-ssl=true"]
    flags += [f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
    tls = {"credentials": grpc.ssl_channel_credentials(certificate.read_bytes())}
    metadata = {"metadata": {"Triton-Grpc-Protocol-Key": "sesame"}}

    def speak(**settings):
        with Client(url, **settings) as client:
            return client.speak("Hello.")

    def speaks():
        with suppress(UnavailableError):
            return speak(**tls, **metadata).duration_s > 0.3

    with stock_triton(
        tmp_path, ROOT / "model_repository", *flags, TRITONE_BUNDLE=str(bundle.folder)
    ) as (triton, url):
        wait_until(speaks, 120)
        for half in (tls, metadata):
            with pytest.raises(UnavailableError):
                speak(**half)
        triton.terminate()
        assert triton.wait(60) == 0
