"""`paracap upgrade`."""


def upgrade() -> None:
    """Back up and migrate the databases of MLflow and Prefect, older versions' files, and dvc.yaml."""
    from paracap.core.workspace import Workspace
    from paracap.pipeline.inputs import watch_unseen_data
    from paracap.pipeline.old_outputs import has_old_output
    from paracap.registry.client import connect, is_embedded
    from paracap.registry.databases import embedded_databases
    from paracap.registry.migration import migrate_versions
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with workspace.lock():
        for database in embedded_databases(workspace):
            name, backup = workspace.relative(database.file), database.upgrade()
            if backup:
                print(f"Migrated {name}. Its backup is {workspace.relative(backup)}.")
            else:
                print(f"{name} needs no upgrade.")
        if workspace.mlflow_database.exists() or not is_embedded():
            with connect(workspace) as client:
                for version in migrate_versions(Registry(client, workspace), everything=True):
                    print(f"Copied the files of version {version.version} out of its run, where `mlflow gc` reaches.")
        watch_unseen_data(workspace, workspace.settings().data, split_again=has_old_output(workspace, "split"))
