# The multi-robot warehouse, RWARE: robots bring requested shelves to a goal, for 1 each. It needs: pip install numba
_target_: convoy_envs.warehouse.Warehouse
id: rware-tiny-4ag-v2 # or small, medium, large; 4ag-easy, 4ag-hard; in full, rware-img-2s-2x5-8h-6ag-3req-global-v2
max_steps: null # null is 500
bootstrap: true # false makes the time limit a termination, as in the package
