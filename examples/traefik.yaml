# Traefik on port 10000, guarding a service on port 9000, with `authz serve --http 127.0.0.1:8080`:
#   traefik --entrypoints.web.address=127.0.0.1:10000 --providers.file.filename=examples/traefik.yaml
# Put an enforcer's key in the place of YOUR_KEY. An open server ignores it.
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
        # Also removes any such header that the client sent.
        authResponseHeadersRegex: "^(X-Authz-|X-Blackrack-Request-Id)"
    drop-secrets:
      headers:
        customRequestHeaders: {Authorization: "", X-Authz-Key: ""}

  services:
    service:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9000"}]
