"""What every other package uses: errors, files, images, settings, plugins, items and the workspace's paths."""
