# Traefik on port 10000, guarding a service on port 9000, with `authz serve --http 127.0.0.1:8080`:
#   traefik --entrypoints.web.address=127.0.0.1:10000 --providers.file.filename=examples/traefik.yaml
# Replace YOUR_KEY with an enforcer's key. A server without --keys ignores the key.
http:
  routers:
    research:
      rule: Path(`/research`)
      middlewares: [add-key, authz-research, drop-secrets]
      service: service

  middlewares:
    add-key:
      headers:
        customRequestHeaders: {X-Authz-Key: YOUR_KEY}
    authz-research:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/forward-auth?capability=search:perplexity
        forwardBody: true
        maxBodySize: 1048576
        # Traefik copies these headers from authz, and removes any that the client sent.
        authResponseHeadersRegex: "^(X-Authz-|X-Blackrack-Request-Id)"
    drop-secrets:
      headers:
        customRequestHeaders: {Authorization: "", X-Authz-Key: ""}

  services:
    service:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9000"}]
