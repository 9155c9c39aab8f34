"""The client against a `tritonserver` that our launcher did not start, with TLS and a key."""

import shutil

import grpc
import pytest

from helpers.support import ROOT, make_certificate, stock_triton, wait_until
from tritone import Client, UnavailableError

KEY_HEADER = {"Triton-Grpc-Protocol-Key": "sesame"}


def speak(url, **settings):
    with Client(url, retries=0, **settings) as client:
        return client.speak("Hello.")


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl to make a certificate")
def test_a_server_with_tls_and_a_key_needs_both_from_the_client(bundle, tmp_path):
    certificate, private_key = make_certificate(tmp_path)
    credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
    repository = ROOT / "model_repository"
    flags = [
        "--grpc-restricted-protocol=inference:key=sesame",
        "--grpc-use-ssl=true",
        f"--grpc-server-cert={certificate}",
        f"--grpc-server-key={private_key}",
    ]

    def speaks_with_both():
        try:
            speech = speak(url, credentials=credentials, metadata=KEY_HEADER)
        except UnavailableError:
            return False
        return speech.duration_s > 0.3

    server = stock_triton(tmp_path, repository, *flags, TRITONE_BUNDLE=str(bundle.folder))
    with server as (triton, url):
        wait_until(speaks_with_both, 120)
        with pytest.raises(UnavailableError):
            speak(url, credentials=credentials)
        with pytest.raises(UnavailableError):
            speak(url, metadata=KEY_HEADER)

        triton.terminate()
        assert triton.wait(60) == 0
