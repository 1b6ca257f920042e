mod findings;
mod lockouts;
mod scene;
mod stages;
