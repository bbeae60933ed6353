from codecot.usercode.tasks import TaskReader as TaskReader  # FORWARD
