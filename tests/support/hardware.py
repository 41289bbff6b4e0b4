"""Made-up vendor output, and stand-ins for the vendors' tools."""

import json


def smi_card(number, inside="", model="NVIDIA A100-SXM4-40GB", uuid=None, bus=None, mib=40960):
    memory = f"{mib} MiB" if mib else "Insufficient Permissions"
    return f"""
    <gpu id="00000000:{(number if bus is None else bus) + 16:02X}:00.0">
      <product_name>{model}</product_name>
      <uuid>{uuid or f"GPU-{number}"}</uuid>
      {inside}
      <fb_memory_usage><total>{memory}</total></fb_memory_usage>
      <gpu_power_readings>
        <power_draw>61.50 W</power_draw><current_power_limit>400.00 W</current_power_limit>
      </gpu_power_readings>
    </gpu>"""


def smi_mig(*slices):
    """Each slice is its GPU instance, compute instance, multiprocessors and MiB."""
    devices = "".join(
        f"""<mig_device>
          <gpu_instance_id>{gpu}</gpu_instance_id>
          <compute_instance_id>{compute}</compute_instance_id>
          <device_attributes><shared>
            <multiprocessor_count>{processors}</multiprocessor_count>
          </shared></device_attributes>
          <fb_memory_usage><total>{mib} MiB</total></fb_memory_usage>
        </mig_device>"""
        for gpu, compute, processors, mib in slices
    )
    mode = "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"
    return f"{mode}<mig_devices>{devices}</mig_devices>"


def smi_xml(*cards):
    """A card is its XML, or just its number."""
    body = "".join(smi_card(card) if isinstance(card, int) else card for card in cards)
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>{body}\n</nvidia_smi_log>\n'


def rocm_json(*cards):
    return json.dumps({f"card{i}": card for i, card in enumerate(cards)} | {"system": {}})


def install_tool(folder, name, script):
    tool = folder / name
    tool.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    tool.chmod(0o755)


def printing(text):
    return f"cat <<'END'\n{text}\nEND"
