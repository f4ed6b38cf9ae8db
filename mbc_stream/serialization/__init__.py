"""The model file, which `docs/file-format.md` describes.

Its keys are those of each component's `get_state`, so renaming a class or an attribute changes no file. To change the
stored state, raise `FORMAT_VERSION` in `archive.py` and add a step to `migrations.py`.
"""
