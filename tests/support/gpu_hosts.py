"""What rocminfo and the kernel driver would say about made-up machines."""

CPU = ("AMD Ryzen 7 8700G w/ Radeon 780M Graphics", "CPU-XX", "CPU", "")
MI50 = ("gfx906", "GPU-00000000000000a1", "GPU", "")
MI100 = ("gfx908", "GPU-00000000000000b2", "GPU", "")
IGPU = ("gfx1103", "GPU-XX", "GPU", "APU")
NPU = ("aie2", "AIE-XX", "DSP", "")


def rocminfo_output(*agents):
    blocks = [
        f"*******\nAgent {number}  \n*******\n"
        f"  Name:                    {name}   \n"
        f"  Uuid:                    {uuid}\n"
        f"  Marketing Name:          The {name}\n"
        f"  Device Type:             {kind}\n"
        f"  BDFID:                   {number << 8}\n"
        f"  Memory Properties:       {memory}\n"
        "  ISA Info:\n    ISA 1\n      Name:                    amdgcn-amd-amdhsa--gfx9-generic\n"
        for number, (name, uuid, kind, memory) in enumerate(agents, 1)
    ]
    return "\x1b[37mROCk module is loaded\x1b[0m\nHSA Agents\n" + "".join(blocks) + "*** Done ***\n"


def write_kfd_nodes(folder, *versions):
    """One node for each gfx_target_version. 0 is a CPU."""
    for number, version in enumerate(versions):
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / "properties").write_text(
            f"cpu_cores_count {0 if version else 8}\nsimd_count {240 if version else 0}\n"
            f"gfx_target_version {version}\nlocation_id {number << 8}\ndomain 1\n"
            f"drm_render_minor {127 + number}\nunique_id {160 + number}\n"
        )
    return folder
