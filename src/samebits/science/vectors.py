"""What the kernels on rings share. Vectors are tuples of three."""

import math

import samebits as sb


@sb.func
def own_item():
    """The thread's id. Asking by way of its group lets a CPU run a group of one as scalar code."""
    return sb.group_id() * sb.group_size() + sb.local_id()


@sb.func
def dot(u, v):
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@sb.func
def cross(u, v):
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@sb.func
def moved(u, distance, v):
    return u[0] + distance * v[0], u[1] + distance * v[1], u[2] + distance * v[2]


@sb.func
def minus(u, v):
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@sb.func
def unit(v):
    length = math.sqrt(dot(v, v))
    return v[0] / length, v[1] / length, v[2] / length


@sb.func
def triple(row, first=0):
    return row[first], row[first + 1], row[first + 2]
