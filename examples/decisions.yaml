# authz test examples/decisions.yaml
tokens: tokens.json
config: authz.toml

setup:
  - register: {broker_id: ventaris, manifest: brokers/ventaris.json}
  - consent: {broker_id: ventaris, capabilities: [guild, ledger, recipe_call, scheduler], approved: true}

scenarios:
  - name: only an approver settles
    steps:
      - check: {broker_id: ventaris, role: approver, capability: settle.trigger}
        expect: {allowed: true}
      - check: {broker_id: ventaris, role: developer, capability: settle.trigger}
        expect: {reason: REASON_ROLE_LACKS_CAPABILITY}

  - name: research stops at 20 calls, until tomorrow
    steps:
      - check: &research {token: brgw_demo, gateway: acme, capability: "search:perplexity"}
        times: 20
        expect: {allowed: true}
      - check: *research
        expect: {reason: REASON_REQUEST_BUDGET_EXHAUSTED}
      - wait: 86400
      - check: *research
        expect: {allowed: true, budget: {requests_remaining: 19}}
