"""A stand-in for a Qblox Cluster, which the vendor's driver reaches over loopback."""
