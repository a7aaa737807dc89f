"""An OAuth 2.0 token endpoint on loopback, which issues signed JSON Web Tokens."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT_ID, CLIENT_SECRET = "monitor", "s3cret+with/reserved:characters"
ISSUER = "test-issuer"


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        endpoint.requested_paths.append(self.path)
        if not endpoint.is_available:
            self.send_json(503, "unavailable")
        elif self.path != "/token":
            self.send_json(302, "moved")
        elif list(map(unquote_plus, login.split(":"))) != [CLIENT_ID, CLIENT_SECRET]:
            self.send_json(401, {"error": "invalid_client", "error_description": login})
        elif form["grant_type"] != "client_credentials":
            self.send_json(400, {"error": "unsupported_grant_type"})
        else:
            token = endpoint.sign_token(audience=form.get("scope", "nobody"))
            # Some identity providers send the lifetime as text.
            self.send_json(200, {"access_token": token, "expires_in": str(endpoint.lifetime)})

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.send_json(405, "POST only")

    def send_json(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Location", "/token")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TokenEndpoint(ThreadingHTTPServer):
    """A token's audience is the requested scope, and `lifetime` is in seconds."""

    def __init__(self, ssl_context):
        super().__init__(("127.0.0.1", 0), TokenRequestHandler)
        self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/token"
        self.lifetime, self.is_available, self.requested_paths = 600, True, []
        self._key = rsa.generate_private_key(65537, 2048)

    def encode_key_set(self):
        modulus = encode_base64url(self._key.public_key().public_numbers().n.to_bytes(256))
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]})

    def sign_token(self, audience):
        now = int(time.time())
        claims = {"sub": CLIENT_ID, "iss": ISSUER, "aud": audience, "iat": now}
        parts = {"alg": "RS256", "kid": "1"}, claims | {"exp": now + self.lifetime + 1}
        content = ".".join(encode_base64url(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(content.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{content}.{encode_base64url(signature)}"
