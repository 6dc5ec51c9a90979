"""Sites that find each other, and train on, with no coordinator. See docs/architecture.md.

`protocol`, `linker`, `admission`, `view` and `lineup` are pure: they have no socket, thread or
clock. `driver` gives them those, and `group` is what a trainer sees of it all.
"""
