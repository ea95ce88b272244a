"""Every module here registers its workloads when it is imported."""
