mod findings;
mod kubelets;
mod links;
mod lockouts;
mod scene;
mod stages;
