"""Issues certificates and tokens for the tests' own daemons."""

import secrets
import subprocess


class Credentials:
    """Each attribute is a file's path. The daemon's certificate is for loopback and 10.77.0.1-2."""

    def __init__(self, folder, openssl):
        self._folder, self._openssl = folder, openssl
        self.ca, _ = self._issue("ca", None)
        self.other_ca, _ = self._issue("other-ca", None)
        names = "DNS:localhost,IP:127.0.0.1,IP:10.77.0.1,IP:10.77.0.2"
        self.cert, self.key = self._issue("daemon", "ca", names)
        self.operator = self._issue("operator", "ca")
        self.viewer = self._issue("viewer", "ca")
        self.stranger = self._issue("stranger", "other-ca")
        self.token, self.read_token, self.wrong_token = map(self._token, ("all", "read", "wrong"))

    @property
    def tls(self):
        return ["--tls-cert", self.cert, "--tls-key", self.key]

    @property
    def tokens(self):
        return ["--token-file", self.token, "--read-token-file", self.read_token]

    def with_token(self, token):
        return ["--tls-ca", self.ca, "--token-file", token]

    def with_certificate(self, pair):
        return ["--tls-ca", self.ca, "--client-cert", pair[0], "--client-key", pair[1]]

    def revocations(self, certificate):
        """Revokes `certificate`, and returns the authority's revocation list as PEM."""
        (self._folder / "index").touch()
        (self._folder / "ca.cnf").write_text("[own]\ndatabase=index\ndefault_md=sha256\n")
        command = [self._openssl, "ca", "-config", "ca.cnf", "-name", "own"]
        command += ["-cert", "ca.pem", "-keyfile", "ca.key"]
        options = {"cwd": self._folder, "capture_output": True, "text": True}
        subprocess.run([*command, "-revoke", certificate], check=True, **options)
        return subprocess.run([*command, "-gencrl", "-crldays", "2"], check=True, **options).stdout

    def _token(self, name):
        path = self._folder / f"{name}.token"
        path.write_text(secrets.token_hex(32) + "\n")
        return str(path)

    def _issue(self, name, issuer, alternative_names=None):
        command = [self._openssl, "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
        if issuer:
            command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
            command += ["-addext", "basicConstraints=CA:FALSE"]
        else:
            command += ["-addext", "keyUsage=keyCertSign,cRLSign"]
        if alternative_names:
            command += ["-addext", f"subjectAltName={alternative_names}"]
        subprocess.run(command, cwd=self._folder, capture_output=True, check=True)
        return str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key")
