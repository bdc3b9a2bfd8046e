"""Holds today's code to every release: its protos, names, commands, routes, client and store.

Each folder in `releases/` has one release's wheel and protos, and is never edited. The first,
0.1.0, is commit 2d15425. To add a release, run this in a clean checkout of it:

    mkdir tests/project/release/releases/VERSION
    pip wheel --no-deps --wheel-dir tests/project/release/releases/VERSION .
    buf build protos --exclude-source-info -o tests/project/release/releases/VERSION/protos.binpb

Every test here then runs against that release too. Its names and commands are found by
inspection. Add its new RPCs and kinds of row to `programs/`, and its new routes to `test_http.py`.
"""
