mod files;
mod http;
mod mock_model;
mod models;
mod processes;
mod project;
mod rows;
