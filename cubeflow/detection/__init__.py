"""What radio and optical searches share: the template scan, reliability and bad voxels."""
