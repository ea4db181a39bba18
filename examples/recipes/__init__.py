"""Published architectures, from their makers' packages, in forms that capture and compile."""
