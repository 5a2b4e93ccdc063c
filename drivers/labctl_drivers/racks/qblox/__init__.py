"""The Qblox Cluster: a QCM for the flux, a QCM-RF for the drives and a QRM-RF for the readout."""
