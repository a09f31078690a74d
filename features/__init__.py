"""Raw data to shards: dataset readers, encoders and the HDF5 format."""
