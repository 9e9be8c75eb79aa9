"""`fuse`: a pass over a jaxpr that gives each draw, with what surrounds it, one kernel."""
