// The JavaScript module. Its files lie in the Python package, so that both wheels carry them.

export * from "../csvae_core/javascript/index.js";
