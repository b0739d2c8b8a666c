global:
  scrape_interval: 2s # Grafana's data source must have the same timeInterval
  evaluation_interval: 5s

rule_files:
  - alerts.yml

# Actors and shards are not scraped: the learner reports for them.
scrape_configs:
  - job_name: seedbed
    static_configs:
      - targets: ["learner:9464"]
