"""The engines that Windrow is measured against, each with the best form of each query."""
