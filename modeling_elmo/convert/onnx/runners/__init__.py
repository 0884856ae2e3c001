"""The programs that an export copies beside its graph. They run without this package."""
