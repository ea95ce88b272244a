"""Keep plans on disk, so that another process with the same tape neither plans nor writes kernels."""
