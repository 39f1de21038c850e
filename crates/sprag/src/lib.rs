//! A durable runtime for LLM agent workflows.
