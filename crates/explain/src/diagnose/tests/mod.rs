mod findings;
mod kubelets;
mod links;
mod lockouts;
mod scene;
mod shutdown;
mod stages;
