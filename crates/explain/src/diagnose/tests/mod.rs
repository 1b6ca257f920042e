mod findings;
mod kubelets;
mod lockouts;
mod scene;
mod stages;
