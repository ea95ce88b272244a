"""The features of the format that are refused. To skip one would change the answer."""

from __future__ import annotations


def _by_name(features: dict[str, str]) -> dict[str, str]:
    return {name: feature for feature, names in features.items() for name in names.split()}


# Keys of a document, a component, a variable, an equation, a template or an expression.
KEYS = _by_name(
    {
        "arrays": "shape index_sets",
        "rewrite rules": "match",
        "template libraries": "expression_template_imports metaparameters",
        "coupling between components": "coupling coupling_roles",
        "events": "continuous_events discrete_events",
        "parameters that change or are drawn at random": "update distribution",
        "external data": "data_sources data_loaders regrid regridding",
        "relational operations": "join distinct semiring",
        "implicit constraints": "initialization_equations constraint_equations",
        "derivatives in space": "boundary_conditions",
    }
)

ASSERTION_KEYS = _by_name({"assertions about arrays": "coords reduce reference"})

OPS = _by_name(
    {
        "arrays": "aggregate faq arrayop index makearray broadcast reshape transpose concat",
        "events": "Pre",
        "derivatives and integrals in space": "grad div laplacian integral",
        "regridding and polygons": "regrid intersect_polygon polygon_intersection_area",
        "relational operations": "join distinct semiring skolem rank",
        "enumerations, for which plain numbers serve": "enum",
        "function tables, for which interp.linear and interp.bilinear serve": "table_lookup",
    }
)
