# Hydra's default takes over the root logger, and so prints other libraries' lines as its own.
version: 1
formatters:
  simple:
    format: "[%(asctime)s][HYDRA] %(message)s"
handlers:
  console:
    class: logging.StreamHandler
    formatter: simple
    stream: ext://sys.stdout
root: {level: WARNING, handlers: []}
loggers:
  hydra: {level: INFO, handlers: [console], propagate: false}
  hydra_plugins: {level: INFO, handlers: [console], propagate: false}
disable_existing_loggers: false
