"""Certificates for the TLS servers that tests start."""

import ssl
import subprocess

from support.system import need


def make_certificate(folder, subject):
    """Gives the files of a self-signed certificate and its key, for `IP:…` or `DNS:…`."""
    certificate, key = folder / "fullchain.pem", folder / "privkey.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", f"subjectAltName={subject}", "-out", certificate, "-keyout", key]
    subprocess.run([need("openssl"), *request.split(), *files], check=True, capture_output=True)
    return certificate, key


def server_context(certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
