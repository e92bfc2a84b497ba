lungate_add_pytest(tool .)
