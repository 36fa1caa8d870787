"""A static package index for each GPU target, its server, and uploads to other indexes."""
