"""One function, which `fix` also prints. So it uses nothing from outside itself, and has no annotations."""


def mend_derived_sizes(program):  # type: ignore[no-untyped-def]
    """torch.export.load files a size such as 32 * rows under that product, which compile() refuses."""
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            if isinstance(size, int) or len(size.node.expr.free_symbols) != 1 or size.node.expr.is_Symbol:
                continue
            product = size.node.expr
            shapes = size.node.shape_env
            (symbol,) = product.free_symbols
            if product.coeff(symbol).is_Integer and product.coeff(symbol) > 0:
                if hasattr(shapes, "backed_var_to_val"):
                    values = shapes.backed_var_to_val
                else:
                    values = shapes.var_to_val
                values.setdefault(symbol, (size.node.hint - product.coeff(symbol, 0)) // product.coeff(symbol))
            for key in [key for key in shapes.var_to_range if not key.is_Symbol]:
                del shapes.var_to_range[key]
