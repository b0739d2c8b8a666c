"""What a run tells people and dashboards."""
