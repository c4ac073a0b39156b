"""What Arm NN's backends and releases can do, and the rewrites that keep a network within that.

`optimize_model` says what Arm NN does to a file before it runs it, and `constraints` states each limit and bug once.
`composites` expands the operators that Arm NN has no layer for, and `legalize` rewrites a network until it breaks no
constraint.
"""
