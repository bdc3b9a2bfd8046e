"""The fault run: a load that notes what it is told, things that go wrong under it, an audit."""
