def import_cupy():
    import cupy

    return cupy
