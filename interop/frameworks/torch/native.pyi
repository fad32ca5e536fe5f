from interop.routing.native import Framework

# adapter.pxi

ADAPTER: Framework
