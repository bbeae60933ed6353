from codecot.usercode.rewrite import show_concerned as show_concerned  # FORWARD
