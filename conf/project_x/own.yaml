# The problem's own set, if it has one.
{}
