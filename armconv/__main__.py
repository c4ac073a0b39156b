from armconv import launch

launch.armconv()
