"""Prints where the two packages were imported from."""

import json

import authz
import authz_server

if __name__ == "__main__":
    print(json.dumps([authz.__file__, authz_server.__file__]))
